from bgtool.cli import main

main()
