from swrouter_cli import main

main()
