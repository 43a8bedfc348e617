"""The FiftyOne App: showing a run, and saving what a person does there."""
