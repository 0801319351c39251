"""What git ignores stays out of packed code, and code that holds a secret is refused."""

import base64
import io
import json
import random
import shutil
import string
import subprocess
import zipfile

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring import upload_source
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.secret_files import secret_in
from kfp_sagemaker.local.folder import DEFAULT_FOLDER, ServiceFolder
from kfp_sagemaker.step.source_code import pack_source
from kfp_sagemaker.step.source_files import select_files
from support.local import archive
from support.service import ROLE
from support.steps import TRAIN, request

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def noise(length, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(letters, k=length))


def armoured(label, body=""):
    return f"-----BEGIN {label}-----\n{body or noise(64)}\n-----END {label}-----\n"


KEY = armoured("RSA PRIVATE KEY")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def untracked(folder):
    line = ["git", "-c", "core.excludesFile=/dev/null", "ls-files", "-z", "--others", "--exclude-standard"]
    listed = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=True).stdout.split("\0")
    return {name for name in listed if name and not name.endswith(".gitignore")}


@pytest.mark.slow
@needs_git
def test_gitignore_is_read_as_git_reads_it(tmp_path):
    names = [f"{folder}{file}" for folder in ("", "a/", "a/b/", "b/a/") for file in ("x.py", "y.env", "z z")]
    write(tmp_path / "src", dict.fromkeys(names, ""))
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    patterns = [
        "*.env",
        "a",
        "a/",
        "/a",
        "b/*",
        "a/**",
        "**/b",
        "a/**/x.py",
        "/x.py",
        "z z ",
        " x.py",
        "[xy].*",
    ]
    patterns += ["src/a/", "src/*.py", "x.py/", "b/", "# a", "\\", "**/a/*.env", "?.py"]
    chance = random.Random(0)
    for _ in range(150):
        files = {
            place: "\n".join(chance.choice(["", "", "!"]) + each for each in chance.sample(patterns, 3))
            for place in (".gitignore", ".git/info/exclude", "src/.gitignore", "src/a/.gitignore")
        }
        write(tmp_path, files)
        assert select_files(tmp_path / "src").files.keys() == untracked(tmp_path / "src"), files


@pytest.mark.parametrize(
    ("files", "kept"),
    [
        ({".gitignore": "*.env"}, {"a.env", "d/v.txt", "d/w.txt"}),  # Outside a repository.
        ({".git": "", ".gitignore": "src/\n*.env"}, {"d/v.txt", "d/w.txt"}),
        ({".git": "", ".gitignore": "*"}, {"a.env", "d/v.txt", "d/w.txt"}),
        ({"src/.gitignore": "\ufeffa.env\r\nd/\r\n"}, set()),
        ({"src/.gitignore": "a.env\r\nd/\r\n".encode("utf-16")}, set()),
        ({"src/.gitignore": "a.env\nd/", "src/.sagemakerignore": "!a.env\n!d/v.txt"}, {"a.env", "d/v.txt"}),
        ({"src/.gitignore": "d/\nw.txt", "src/.sagemakerignore": "!d/\na.env"}, {"d/v.txt"}),
    ],
)
def test_which_ignore_file_decides(tmp_path, files, kept):
    write(tmp_path, {"src/a.env": "", "src/d/v.txt": "", "src/d/w.txt": ""} | files)
    assert select_files(tmp_path / "src").files.keys() == kept


def test_without_a_repository_the_working_folders_gitignore_counts(tmp_path, monkeypatch):
    write(tmp_path, {".gitignore": "notes.txt", "src/notes.txt": "", "src/t.py": ""})
    monkeypatch.chdir(tmp_path)
    assert select_files(tmp_path / "src").files.keys() == {"t.py"}


@pytest.mark.parametrize(
    ("files", "ignored", "reason"),
    [
        ({}, "t.py", "it is the entry_point"),
        ({"t.py": "import u", "u.py": "from lib import v", "lib/v.py": ""}, "lib/", "u.py imports it"),
        ({"requirements.txt": ""}, "requirements.txt", "the job would install it"),
        (
            {"requirements.txt": "-f wheels\na", "wheels/a-1-py3-none-any.whl": ""},
            "wheels/",
            "requirements.txt names",
        ),
    ],
)
def test_a_needed_file_that_git_ignores_is_refused_until_it_is_brought_back(tmp_path, files, ignored, reason):
    write(tmp_path, {"t.py": "", ".gitignore": ignored} | files)
    inputs = TRAIN | {"source_dir": str(tmp_path), "entry_point": "t.py"}
    with pytest.raises(InputError, match=f"leaves out {ignored}, but {reason}.*`!{ignored}` packs it"):
        request("train", **inputs)
    write(tmp_path, {".sagemakerignore": f"!{ignored}"})
    assert request("train", **inputs)


def test_what_a_program_may_do_without_only_warns(tmp_path, caplog):
    script = "import wandb\nopen('c.yaml')\ntry:\n import local\nexcept ImportError:\n pass"
    files = {"t.py": script, "wandb/run/t.py": "", "local.py": "", "c.yaml": ""}
    write(tmp_path, files | {".gitignore": "wandb/\nlocal.py\nc.yaml"})
    request("train", **TRAIN, source_dir=str(tmp_path), entry_point="t.py")
    warned = [
        each.message.split(",")[0].split()[-1] for each in caplog.records if each.levelname == "WARNING"
    ]
    assert warned == ["c.yaml", "local.py"]


SECRETS = {
    "notes.txt": f"My key:\r\n{KEY}".replace("\n", "\r\n"),
    "wide": KEY.encode("utf-16"),
    "short": armoured("OPENSSH PRIVATE KEY", "made-up"),
    "both.pem": armoured("CERTIFICATE") + armoured("PRIVATE KEY"),
    "locked.pem": armoured("EC PRIVATE KEY", f"Proc-Type: 4,ENCRYPTED\nDEK-Info: AES,0A\n\n{noise(64)}"),
    "key.asc": armoured("PGP PRIVATE KEY BLOCK", f"\n{noise(64)}"),
    "account.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "inline.py": "KEY = (\n" + "".join(f"    b{line!r}\n" for line in KEY.splitlines(keepends=True)) + ")",
    "kubeconfig": f"client-key-data: {base64.b64encode(KEY.encode()).decode()}",
    "key.der": b"\x30\x82\x04\xbd\x02\x01\x00\x30\x0d\x06\x09" + bytes(50),
    "key.ppk": f"PuTTY-User-Key-File-3: ssh-rsa\nPrivate-Lines: 1\n{noise(64)}",
    "aws": "[default]\naws_access_key_id = dummy\naws_secret_access_key = dummy\n",
    "keys.csv": f"Access key ID,Secret access key\nAKIA{noise(16, string.ascii_uppercase)},{noise(40)}\n",
    "client.py": f"boto3.client('s3', aws_secret_access_key='{noise(40)}')",
    "login.ipynb": json.dumps({"source": [f'login("hf_{noise(34)}")']}),
    "prod.env": "\ufeff# Ours\r\nexport HF_TOKEN=made-up\r\n",
    "settings.yaml": "db:\n  password: hunter2!\n",
    "settings.py": f"API_KEY = '{noise(24)}'",
    "requirements.txt": "--index-url https://me:s3cr3t@packages.internal/simple",
    "netrc": "machine host\n  login me\n  password s3cr3t\n",
    "credentials": "[default]\naws_secret_access_key = not/a/real/EXAMPLEKEY\n",
    "credentials.csv": "User name,Password\r\nme,made-up\r\n",
    "words.env": "DB_PASSWORD=three plain words\n",
    "signs.env": "DB_PASSWORD_PROD=$a(b,c;d\n",
    "env.production": "DB_PASSWORD=123456\n",
    "secrets.yaml": "db:\n  password: sunshine\n",
    "secrets.json": '{"user": "me", "password": "sunshine"}',
    "pgpass": "db:5432:sales:me:sunshine\n",
    "id_rsa": KEY[:34],
    "kaggle.json": json.dumps({"username": "me", "key": noise(32, "0123456789abcdef")}),
    "connect.py": "connect(password='Ab3!cd4?')",
    "cell.ipynb": json.dumps({"source": [f'API_KEY = "{noise(24)}"']}),
    "hook.yaml": f"hook: https://hooks.slack.com/services/T01/B01/{noise(24)}",
}
HARMLESS = {
    "ca.pem": armoured("CERTIFICATE") + armoured("PUBLIC KEY"),
    "ca.der": b"\x30\x82\x03\x10\x30\x82\x01\xf8\xa0\x03\x02\x01\x02",
    "id.pub": f"ssh-ed25519 {noise(68)} me",
    "check.py": "HEAD='{}'\nFOOT='{}'\npassword = os.environ['P']\ntoken = 'access_token'".format(
        *KEY.split("\n")[::2]
    ),
    "guide.md": armoured("PRIVATE KEY", "...") + f"password: s3cr3t!\nhf_{'x' * 34}",
    "call.py": "f(\n    api_key=api_key,\n    aws_secret_access_key=secret\n)\nurl = f'https://{user}:{password}@host'",
    "tokenizer.json": json.dumps(
        {"unk_token": "[UNK]", "vocab": {"password": 20786}, "secret": "Secret"}, indent=1
    ),
    "job.yaml": "secret: db-login\npassword: ${DB_PASSWORD}\ntoken_file: a1b2c3d4.txt\nmax_tokens: 100000\n",
    "prod.env.example": "HF_TOKEN=abcd",
    "blank.env": "HF_TOKEN=\nAPI_KEY=<your key>\nPASSWORD=$OTHER\nTOKEN_SECRET_ID=team/token\n",
    "run.sh": 'export HF_TOKEN="$(cat "$1")"\npython t.py',
    "pinned/requirements.txt": "tiktoken==0.5.1\nsecret==0.8.1\n",
    "fetch.py": "DB_SECRET = 'team/redshift2/login'\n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 = 1",
    "named.toml": 'api_key = "env:OPENAI_KEY"\nsecret = "prod/db"\n',
    "link.yaml": "form: http://host:8080?mail=me@corp.internal",
    "model.env": "PAD_TOKEN=PADDING\nMAX_TOKENS=4096\nSORT_KEY=loss\nUSE_AUTH_TOKEN=true\n",
    "app/secrets.yaml": "password: ${DB_PASSWORD}\nsecret_name: db-login\ntoken:\n  from: vault\n",
    "secrets.py": "password = fetch(name)\n",
    "weights.bin": random.Random(0).randbytes(100_000),
}


@pytest.mark.parametrize(("name", "content"), (SECRETS | HARMLESS).items(), ids=[*SECRETS, *HARMLESS])
def test_secrets_are_told_by_their_content(name, content):
    found = secret_in(name, content if isinstance(content, bytes) else content.encode())
    assert bool(found) == (name in SECRETS)


def _define(source):
    @dsl.pipeline
    def pipeline():
        components.train(image="my-image:1", source_dir=source, entry_point="t.py")


@pytest.mark.parametrize("source", ["src", "src/t.py", "code.tar.gz", "zipped"])
@pytest.mark.parametrize(
    "pack",
    [
        lambda source: request("train", **TRAIN, source_dir=source, entry_point="t.py"),
        lambda source: request(
            "model",
            role=ROLE,
            image="i",
            model_artifact_url="s3://b/m.tar.gz",
            source_dir=source,
            entry_point="t.py",
        ),
        lambda source: upload_source(source, "s3://bucket/code"),
        _define,
    ],
)
def test_every_way_of_packing_refuses_a_key_without_showing_it(tmp_path, source, pack):
    with zipfile.ZipFile(zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as backup:
        backup.writestr("key", KEY)
    script = {"t.py": f"KEY = '''{KEY}'''"}
    write(
        tmp_path, {"code.tar.gz": archive(script), "zipped/t.py": "", "zipped/backup.zip": zipped.getvalue()}
    )
    write(tmp_path / "src", script)
    with pytest.raises(InputError, match="holds a private key") as refusal:
        pack(str(tmp_path / source))
    assert noise(64)[:10] not in "".join(refusal.value.faults)


def test_only_a_likely_secret_can_be_asked_for_and_only_by_its_name(tmp_path):
    write(tmp_path, {"prod.env": SECRETS["prod.env"], ".sagemakerignore": "!*.env"})
    with pytest.raises(InputError, match="a value for HF_TOKEN"):
        pack_source(str(tmp_path))
    write(tmp_path, {".sagemakerignore": "!prod.env\n!key"})
    assert list(pack_source(str(tmp_path))[1].files) == ["prod.env"]
    with pytest.raises(InputError, match="key holds a private key"):
        pack_source(str(write(tmp_path, {"key": KEY})))


@needs_git
@pytest.mark.parametrize("name", [DEFAULT_FOLDER, "mine", "."])
def test_git_sees_none_of_our_files_and_all_of_the_users(tmp_path, name):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    theirs = set() if name == DEFAULT_FOLDER else {"notes.txt", "runs/tensorboard/events"}
    write(tmp_path / name, dict.fromkeys([*theirs, "runs/earlier/run.json", "runs/earlier/step/out"], ""))
    ServiceFolder(tmp_path / name).prepare()
    assert untracked(tmp_path / name) == theirs
