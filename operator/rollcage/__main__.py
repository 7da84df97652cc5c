from rollcage.cli.main import main

main()
