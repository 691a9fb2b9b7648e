"""The stages of a study, and the controller that runs and stores what they propose."""
