"""Run an experiment: python run.py method=mp dataset=timit fraction=0.05"""

from measureprop.app.cli import main

if __name__ == "__main__":
    main()
