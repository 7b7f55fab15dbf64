from nearveil.cli import run

run()
