def read(folder):
    lines = (line.split() for line in (folder / "log.lammps").read_text().splitlines())
    rows = [[float(each) for each in words] for words in lines if len(words) == 3 and words[0].isdigit()]
    step, _, pressure = zip(*rows, strict=True)
    return {"time": step, "Press": pressure}
