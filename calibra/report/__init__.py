"""What a store says, as summaries, figures and a page. Nothing here needs the study's files."""
