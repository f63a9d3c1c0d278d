def problem(reply, status, code):
    assert reply.status_code == status, f"{reply.request.method} {reply.url}: {reply.text}"
    assert reply.headers["content-type"] == "application/problem+json"
    body = reply.json()
    assert (body["status"], body["code"]) == (status, code)
    assert body["title"] and body["detail"]
    return body


def places(body):
    return {each["place"].partition(" (")[0] for each in body["problems"]}
