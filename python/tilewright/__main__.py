from tilewright._cli import main

main()
