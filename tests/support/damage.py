from hypothesis import strategies as st


@st.composite
def damaged(draw, original):
    """The bytes cut short, or with a few overwritten near places that are in use."""
    random = draw(st.randoms(use_true_random=True))
    if random.random() < 0.15:
        return original[: random.randrange(len(original))]
    data = bytearray(original)
    in_use = [at for at, byte in enumerate(original) if byte]
    for _ in range(random.randint(1, 4)):
        at = min(random.choice(in_use) + random.randrange(4), len(data) - 1)
        data[at] = random.choice([0, 1, 2, 0x7F, 0x80, 0xFF, random.randrange(256)])
    return bytes(data)
