from swrouter_trainer.cli import main

main()
