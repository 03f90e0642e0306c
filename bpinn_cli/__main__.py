from bpinn_cli.cli.main import main

main()
