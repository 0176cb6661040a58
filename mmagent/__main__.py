from mmagent.cli import main

main()
