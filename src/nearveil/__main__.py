from nearveil.cli import main

main()
