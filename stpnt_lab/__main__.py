from stpnt_lab.cli import main

main()
