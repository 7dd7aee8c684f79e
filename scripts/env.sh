# Sourced by the other scripts: moves to the project's root and makes .venv the active environment.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1

# uv installs in seconds what takes pip minutes. It does not read pip's settings, so it is given the two that
# say where packages come from, such as a mirror or a folder with a CPU build of torch.
use_uv() {
  local settings index links
  [ -x .venv/bin/uv ] || pip install --quiet uv
  settings=$(pip config list)
  index=$(sed -n "/^[^.]*\.index-url=/{s/^[^']*'//;s/'$//;p;q;}" <<<"$settings")
  links=$(sed -n "/^[^.]*\.find-links=/{s/^[^']*'//;s/'$//;s/ /,/g;p;q;}" <<<"$settings")
  [ -z "$index" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$index}"
  [ -z "$links" ] || export UV_FIND_LINKS="${UV_FIND_LINKS:-$links}"
}
