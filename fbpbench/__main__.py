from fbpbench.cli import main

main(prog_name="fbpbench")
