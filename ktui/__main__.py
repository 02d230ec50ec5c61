from ktui.cli.main import main

main()
