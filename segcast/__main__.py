from segcast.cli import main

main()
