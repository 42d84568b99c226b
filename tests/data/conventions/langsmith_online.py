def perform_eval(run):
    return {"score": len(run["outputs"]["output"]), "asked": bool(run["inputs"]["input"])}
