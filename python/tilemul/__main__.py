from tilemul.cli import main

main()
