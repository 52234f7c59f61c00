from scenewise.cli import main

main()
