from lanestep.cli import main

main()
