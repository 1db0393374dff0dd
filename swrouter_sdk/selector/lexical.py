"""What a text's spelling says, in any script and without the encoder."""

import re
import zlib

import numpy as np
from numpy.typing import NDArray

from swrouter_sdk.encoders.base import shorten

_GRAM_BITS = 15
GRAM_BUCKETS = 1 << _GRAM_BITS
SKETCH_BYTES = 1024

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\ud7ff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{2,}}")
_CHARACTER_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_IDEOGRAPH = re.compile("[\u4e00-\u9fff]")
_STEM = 6
_GRAM_TEXT = 240
_GRAM_MASKS = np.array([[(1 << 8 * size) - 1] for size in (2, 3, 4, 6)], np.uint64)
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SHIFT = np.uint64(64 - _GRAM_BITS)


def grams(text: str) -> NDArray[np.int64]:
    """The buckets of a text's 2 to 6-byte n-grams, which show its phrasing."""
    data = f"\x02{shorten(text, _GRAM_TEXT).lower()}\x03".encode()
    windows: NDArray[np.uint64] = np.ndarray((len(data),), "<u8", data + bytes(7), strides=(1,))
    return ((windows & _GRAM_MASKS) * _MIX >> _SHIFT).view(np.int64).ravel()


def terms(text: str, length: int) -> set[int]:
    """Hashes of a text's word stems or, in scripts without spaces, of its ideographs and character pairs."""
    text = shorten(text, length).lower()
    found = {word[:_STEM] for word in _WORD.findall(text)}
    if not text.isascii():
        found.update(_CHARACTER_PAIR.findall(text), _IDEOGRAPH.findall(text))
    return set(map(zlib.crc32, map(str.encode, found)))


def sketch_bits(hashes: set[int]) -> NDArray[np.uint16]:
    """Two positions in a Bloom filter for each term, in a fixed order."""
    halves: NDArray[np.uint16] = np.array(sorted(hashes), "<u4").view("<u2")
    return halves & np.uint16(SKETCH_BYTES * 8 - 1)


def sketch(hashes: set[int]) -> bytes:
    """A Bloom filter of terms. Its fixed size lets thousands of turns be searched as one matrix."""
    flags = np.zeros(SKETCH_BYTES * 8, np.bool_)
    flags[sketch_bits(hashes)] = True
    return np.packbits(flags, bitorder="little").tobytes()


def overlap(sketches: NDArray[np.uint8], hashes: set[int]) -> NDArray[np.float32]:
    """How much of the terms each sketch holds, counting a term less the more sketches hold it."""
    bits = sketch_bits(hashes)
    present = sketches.take(bits >> 3, axis=1) >> (bits & 7).astype(np.uint8)
    hits = (present[:, ::2] & present[:, 1::2] & 1).astype(np.float32)
    shares: NDArray[np.float32] = np.sqrt(hits @ ((hits.sum(axis=0) + 1) * (len(hashes) + 2)) ** -0.5)
    return shares
