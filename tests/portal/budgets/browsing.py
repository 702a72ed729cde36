"""Pages as a browser without scripts would use them: a form is sent with the fields that its page gave it."""

from html.parser import HTMLParser
from urllib.parse import urljoin

from django.test import Client


class Page(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        self.client, self.status, self.html = client, response.status_code, response.content.decode()
        self.path = response.wsgi_request.get_full_path()
        self.forms, self.links, self._words, self._field, self._button = [], {}, [], None, None
        self._link = self._skipping = None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def press(self, button, shares=None, **typed):
        """Send the form that has this button, after typing into it. `shares` goes by budget."""
        action, fields, buttons = next(form for form in self.forms if button in form[2])
        typed |= {f"share-{budget.pk}": percent for budget, percent in (shares or {}).items()}
        assert typed.keys() <= fields.keys(), f"the form has only {list(fields)}"
        data = {name: value for name, value in (fields | buttons[button] | typed).items() if value is not None}
        response = self.client.post(urljoin(self.path, action), data, follow=True, headers={"referer": self.path})
        return Page(self.client, response)

    def click(self, link):
        return Page(self.client, self.client.get(urljoin(self.path, self.links[link])))

    def value(self, field):
        """Of a field by its name, or of a budget's share."""
        name = field if isinstance(field, str) else f"share-{field.pk}"
        return next(fields[name] for _, fields, _ in self.forms if name in fields)

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        name, value = attributes.get("name"), attributes.get("value")
        self._words.append(" " if tag in ("td", "th", "dd", "dt", "p", "li") else "")
        if tag == "script":
            self._skipping = True
        elif tag == "a":
            self._link = attributes.get("href")
        elif tag == "form":
            self.forms.append((attributes.get("action", ""), {}, {}))
        elif not self.forms:
            return
        elif tag == "button":
            self._button = {name: value or ""} if name else {}
        elif tag == "input" and name:
            unticked = attributes.get("type") == "checkbox" and "checked" not in attributes
            self.forms[-1][1][name] = None if unticked else "on" if "checked" in attributes else value or ""
        elif tag in ("select", "textarea"):
            self._field = name
            self.forms[-1][1][name] = None if tag == "select" else ""
        elif tag == "option" and ("selected" in attributes or self.forms[-1][1][self._field] is None):
            self.forms[-1][1][self._field] = value

    def handle_endtag(self, tag):
        if tag == "script":
            self._skipping = False
        elif tag == "a":
            self._link = None
        elif tag == "button":
            self._button = None
        elif tag in ("select", "textarea"):
            self._field = None

    def handle_data(self, data):
        if self._skipping:
            return
        self._words.append(data)
        if self._link and data.strip():
            self.links.setdefault(data.strip(), self._link)
        if self._button is not None and data.strip():
            self.forms[-1][2][data.strip()] = self._button
        if self._field and self.lasttag == "textarea":
            self.forms[-1][1][self._field] += data.removeprefix("\n")


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def visit(user, path):
    client = signed_in(user)
    return Page(client, client.get(path))
