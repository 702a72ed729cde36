def test_jobs_and_charges_are_found_by_project_user_name_and_id(lab, client):
    def found(model, term):
        return list(client.get(f"/admin/{model}/", {"q": term}).context["cl"].result_list)

    ours, theirs = lab.submit(name="pretrain"), lab.submit(lab.rival)
    lab.settle()
    lab.wait(60)
    lab.finish(theirs)
    client.force_login(lab.admin)
    terms = {"TRAIN": [ours], "ai/a": [ours], "rival": [theirs], str(theirs.pk): [theirs], "9" * 30: []}
    assert {term: found("scheduler/job", term) for term in terms} == terms
    assert [len(found("budgets/charge", term)) for term in ("", "ai/b", "rival", "owner", "nobody")] == [1, 1, 1, 0, 0]
