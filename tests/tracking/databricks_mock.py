"""A Databricks workspace on loopback: python -m tests.tracking.databricks_mock FOLDER.

Runs are kept by MLflow's own server. The registry speaks Unity Catalog's protocol, as MLflow's
client does in mlflow/store/_unity_catalog, and enforces the rules that its source states: names
of three levels, a search by name alone, no latest versions, files only through signed URLs, and
versions that are pending until they are finalised. The limits on tags and the absolute names of
experiments are Databricks' own. It prints its address.
"""

import os
import re
import sys
from pathlib import Path

from flask import abort, make_response, request, send_file
from mlflow.exceptions import MlflowException
from mlflow.server import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR, app
from mlflow.utils._unity_catalog_oss_utils import parse_model_name
from mlflow.utils._unity_catalog_utils import split_uc_model_name
from werkzeug.serving import make_server

FOLDER, USER, SCHEMA = Path(sys.argv[1]), "ann@example.com", "main.pde"
PAGE_SIZE = 2
MODELS = {}


def refuse(message, code="INVALID_PARAMETER_VALUE", status=400):
    abort(make_response({"error_code": code, "message": message}, status))


def missing(what):
    refuse(f"{what} does not exist.", "RESOURCE_DOES_NOT_EXIST", 404)


def given():
    return request.args.to_dict() | (request.get_json(force=True, silent=True) or {})


def full_name(name):
    split_uc_model_name(name)
    return name.lower()


def model(name=None):
    name = full_name(name or given()["name"])
    return MODELS.get(name) or missing(f"Model '{name}'")


def version(number=None):
    number = str(number or given()["version"])
    return model()["versions"].get(number) or missing(f"Version {number}")


def described(one):
    aliases = [pair for pair in alias_pairs(model()) if pair["version"] == one["version"]]
    return {"model_version": one | {"aliases": aliases}}


def alias_pairs(found):
    return [{"alias": alias, "version": number} for alias, number in found["aliases"].items()]


def checked(tag):
    if re.search(r"[.,=/:-]", tag["key"]) or len(tag["value"]) > 256:
        refuse(f"The tag {tag['key']} has a reserved character, or too long a value.")
    return {"key": tag["key"], "value": tag["value"]}


def route(method, path):
    return app.route(f"/api/2.0/mlflow/unity-catalog/{path}", methods=[method])


@app.errorhandler(MlflowException)
def invalid(error):
    return {"error_code": "INVALID_PARAMETER_VALUE", "message": error.message}, 400


@app.before_request
def rules():
    if "/mlflow/registered-models" in request.path or "/mlflow/model-versions" in request.path:
        refuse("The workspace model registry is disabled.", "PERMISSION_DENIED", 403)
    if request.path.endswith("/experiments/create"):
        if not (name := given()["name"]).startswith("/"):
            refuse("An experiment name must be an absolute path within the workspace.")
        if (parent := name.rpartition("/")[0]) not in ("/Shared", f"/Users/{USER}"):
            missing(f"Parent directory {parent}")


@app.get("/api/2.0/preview/scim/v2/Me")
def me():
    return {"userName": USER}


@route("POST", "registered-models/create")
def create_model():
    if (name := full_name(given()["name"])) in MODELS:
        refuse(f"Model '{name}' already exists.", "RESOURCE_ALREADY_EXISTS")
    if (schema := name.rpartition(".")[0]) != SCHEMA:
        missing(f"Schema '{schema}'")
    MODELS[name] = {"name": name, "versions": {}, "aliases": {}}
    return get_model()


@route("GET", "registered-models/get")
def get_model():
    return {"registered_model": {"name": model()["name"], "aliases": alias_pairs(model())}}


@route("GET", "registered-models/search")
def search_models():
    return {"registered_models": [{"name": name} for name in MODELS]}


@route("POST", "registered-models/alias")
def set_alias():
    model()["aliases"][given()["alias"]] = version()["version"]
    return {}


@route("GET", "registered-models/alias")
def by_alias():
    return described(version(model()["aliases"].get(given()["alias"]) or missing("The alias")))


@route("POST", "model-versions/create")
def create_version():
    number = str(len(model()["versions"]) + 1)
    model()["versions"][number] = given() | {
        "name": model()["name"],
        "version": number,
        "status": "PENDING_REGISTRATION",
        "tags": [checked(tag) for tag in given().get("tags", [])],
    }
    return described(version(number))


@route("POST", "model-versions/finalize")
def finalize():
    version()["status"] = "READY"
    return get_version()


@route("GET", "model-versions/get")
def get_version():
    return described(version())


@route("PATCH", "model-versions/update")
def update_version():
    version()["description"] = given()["description"]
    return get_version()


@route("POST", "model-versions/set-tag")
def set_tag():
    version()["tags"].append(checked(given()))
    return {}


@route("GET", "model-versions/search")
def search_versions():
    versions = list(model(parse_model_name(given().get("filter", "")))["versions"].values())
    stop = int(given().get("page_token") or 0) + PAGE_SIZE
    token = {"next_page_token": str(stop)} if stop < len(versions) else {}
    return {"model_versions": versions[stop - PAGE_SIZE : stop], **token}


@route("GET", "model-versions/get-download-uri")
def download_uri():
    return {"artifact_uri": "/needs-temporary-credentials"}


@route("POST", "model-versions/generate-temporary-credentials")
def credentials():
    return {"credentials": {"storage_mode": "DEFAULT_STORAGE"}}


@route("GET", "registered-models:is-databricks-sdk-models-artifact-repository-enabled")
def uses_sdk():
    return {}


@app.post("/api/2.0/fs/create-upload-url")
@app.post("/api/2.0/fs/create-download-url")
def signed_url():
    return {"url": f"{request.host_url}signed{given()['path']}"}


@app.route("/signed/<path:path>", methods=["GET", "PUT"])
def signed_file(path):
    file = FOLDER / path.lower()
    if request.method == "GET":
        return send_file(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(request.get_data())
    return {}


@app.get("/api/2.0/fs/directories/<path:path>")
def directory(path):
    if not (folder := FOLDER / path.lower()).is_dir():
        refuse("It is no directory.", "NOT_FOUND", 404)
    return {
        "contents": [
            {
                "path": f"/{path}/{file.name}",
                "is_directory": file.is_dir(),
                "file_size": file.stat().st_size,
            }
            for file in folder.iterdir()
        ]
    }


if __name__ == "__main__":
    os.environ[BACKEND_STORE_URI_ENV_VAR] = f"sqlite:///{FOLDER}/runs.db"
    os.environ[ARTIFACT_ROOT_ENV_VAR] = str(FOLDER / "artifacts")
    server = make_server("127.0.0.1", 0, app, threaded=True)
    print(f"http://127.0.0.1:{server.port}", flush=True)
    server.serve_forever()
