"""The indirect-object circuit of Wang et al. (2022), traced backwards from the logits."""

import glassformer as gf

FRAMES = [
    ("When John and Mary went to the shops,{} gave the bag to", " John", " Mary"),
    ("When Tom and James went to the park,{} gave the ball to", " Tom", " James"),
    ("When Dan and Sid went to the shops,{} gave an apple to", " Dan", " Sid"),
    ("After Martin and Amy went to the park,{} gave a drink to", " Martin", " Amy"),
]
CASES = [(frame, *names) for frame, a, b in FRAMES for names in ((a, b), (b, a))]
CLEAN = [frame.format(giver) for frame, giver, _ in CASES]
CORRUPT = [frame.format(receiver) for frame, _, receiver in CASES]
ANSWERS = [(receiver, giver) for _, giver, receiver in CASES]


def show(question: str, sweep: gf.lens.Sweep, count: int) -> None:
    print(question, ", ".join(f"{n}.{head} ({value:+.3f})" for n, head, value in sweep.top(count)))


if __name__ == "__main__":
    task = (gf.load("gpt2"), CLEAN, CORRUPT, ANSWERS)
    sweep = gf.lens.patch(*task, over="heads", bos=True)
    print(f"Logit difference: {sweep.clean:+.3f} clean, {sweep.corrupt:+.3f} corrupt")
    show("Which heads matter?", sweep, 5)

    # Those that raise it are the name movers. Those that lower it are the negative name movers.
    show("Which write the answer?", gf.lens.path_patch(*task, to="logits", bos=True), 5)

    movers = [(9, 9), (9, 6), (10, 0)]
    inhibitors = gf.lens.path_patch(*task, to=movers, into="q", bos=True)
    show("Which tell the name movers where to look?", inhibitors, 4)
