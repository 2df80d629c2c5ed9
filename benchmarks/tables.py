"""Markdown tables, printed a line at a time."""


def print_line(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_line(*cells)
    print_line("---", *["---:"] * (len(cells) - 1))
