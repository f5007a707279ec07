from pdeloom.cli.app import main

main()
