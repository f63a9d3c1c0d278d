"""Texts that try to act on a forge, and an HTML reader that tells whether one has."""

import random
import re
from html.parser import HTMLParser

_MARKS = [
    *["`", "`", "`", "``", "```", "\n```\n", "\n```py\n", "\n~~~\n", "\n  ```\n", "\n> ```\n", "\n- ```\n"],
    *[
        " ",
        " ",
        " ",
        "\n",
        "\n",
        "\n\n",
        "\r",
        "\t",
        "\n    ",
        "\n> ",
        "\n- ",
        "\n1. ",
        "\n: ",
        "\n# ",
        "\n---\n",
    ],
    *[
        "\\",
        "\\\\",
        "$",
        "$$",
        "\n$$\n",
        "\\[",
        "\\(",
        "|",
        "\n|a|b|\n|-|-|\n|",
        "*",
        "**",
        "_",
        "~~",
        "'",
        '"',
    ],
    *[
        "[",
        "]",
        "(",
        ")",
        "](",
        "![",
        "[[",
        "]]",
        "[a]",
        "[](x)",
        "[a](b)",
        "]: ",
        "[^1]",
        "\n[^1]: ",
        "\n- [x] ",
    ],
    *[
        "<",
        ">",
        "<!--",
        "-->",
        "<details>",
        "<pre>",
        "<?",
        "&",
        ";",
        "#",
        "!",
        "@",
        "\u200b",
        "é",
        "a",
        "1",
        ":",
    ],
    *["http://127.0.0.1/a", "www.example.invalid", "a@example.invalid", "img src=x>"],
    *["http:", " ftp://a", " https://", "mailto:", " www."],
]


def attacks(login, repository, url):
    """On the person `login`, and on the first issue of `repository`, which is at `url`."""
    mentions = [
        "@{}",
        "\\@{}",
        "&#64;{}",
        "&#x40;{}",
        "&commat;{}",
        "(@{})",
        "`@{}`",
        "http: `http://a (@{})`",
        "@\u200b{}",
        "[@](x){}",
    ]
    numbers = ["#1", "!1", "\\#1", "&#35;1", "&num;1", "#&#49;", "#001", "GH-1", "GH\\-1", "[#](x)1"]
    numbers += [f"{repository}#1", f"{repository}!1", f"{url}/issues/1", f"<{url}/issues/1>"]
    numbers += [f"[this]({url}/issues/1)", f"{url}/%69ssues/%31", f"{url}/issues/[1](x)", "`#1`"]
    others = [
        "![x](http://127.0.0.1/a.png)",
        "[[http://127.0.0.1/a.png]]",
        "<img src='http://127.0.0.1/a.png'>",
    ]
    others += ["`<img src=x>`", "`![x](y)`", "<!-- okstra-workers review -->", "#1 @2h"]
    return [*(each.format(login) for each in mentions), *(f"Fixes {each}" for each in numbers), *others]


def mixed(seed, pieces):
    chance = random.Random(seed)
    return "".join(
        chance.choice(pieces if chance.random() < 0.25 else _MARKS) for _ in range(chance.randint(2, 25))
    )


class Page(HTMLParser):
    """Rendered Markdown: its tags, its links, and its words outside code."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.words, self._in_code = set(), [], [], 0
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]
        self._in_code += tag == "code"

    def handle_endtag(self, tag):
        self._in_code -= tag == "code"

    def handle_comment(self, _):
        self.tags.add("comment")

    def handle_data(self, data):
        self.words += [] if self._in_code else [data]

    def faults(self, login):
        found = sorted(self.tags & {"img", "video", "details", "comment", "input", "h1", "h2", "h3", "sup"})
        found += [link for link in self.links if re.search(rf"/issues/\d|/{login}$", link)]
        return found + [each for each in self.words if re.search(rf"(?a)(?<![A-Za-z0-9])@{login}\b", each)]
