"""Tasks that teach checked work, each with a scripted solution, and the teacher that plays those."""
