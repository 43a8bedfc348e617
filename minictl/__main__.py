from minictl.cli import main

main(prog_name="minictl")
