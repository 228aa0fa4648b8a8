from accelbench_provider.provisioners.doctor import check_plan_and_listing


def check_targets(selections, context):
    for selection in selections:
        yield from check_plan_and_listing(selection, context.scope)
