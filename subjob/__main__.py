from subjob.cli import main

main()
