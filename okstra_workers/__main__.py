from okstra_workers.cli import main

main()
