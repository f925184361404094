# shellcheck shell=bash disable=SC2154
# Servers and programs that estates use. scripts/install-tools sets the variables used here.

sops_version=3.13.1
# The last series whose source builds with nothing but a C compiler and make.
postgresql_version=16.10
awscli_version=1.42.60
default_tools+=(sops postgresql awscli)

install_sops() {
  local name=sops-$sops_version file=sops-v$sops_version.$os.$arch
  if [ ! -d "$tools/$name" ]; then
    begin "sops $sops_version"
    mkdir "$work/$name"
    if [ -n "$conda" ]; then
      from_conda "$work/env" --no-deps "go-sops==$sops_version"
      cp "$work/env/bin/sops" "$work/$name/"
    else
      from_release "$github/getsops/sops/releases/download/v$sops_version" "$file" "sops-v$sops_version.checksums.txt"
      install -m 755 "$work/$file" "$work/$name/sops"
    fi
    publish "$work/$name" "$tools"
  fi
  link sops "$name"
}

# Its programs hold the path that they were installed at. So it is installed in
# place, under a name of its own, and the link to it is made last.
install_postgresql() {
  local name=postgresql-$postgresql_version config=$tools/postgresql/bin/pg_config prefix
  if [[ $(readlink "$tools/postgresql") == "$name".* && -d $("$config" --sharedir) ]]; then return 0; fi
  begin "PostgreSQL $postgresql_version"
  prefix=$tools/$name.${stage##*.}
  if [ -n "$conda" ]; then
    from_conda "$prefix" "postgresql==$postgresql_version"
  else
    # Its makers publish source only.
    have make || die "building PostgreSQL needs make"
    from_release "https://ftp.postgresql.org/pub/source/v$postgresql_version" "$name.tar.gz" "$name.tar.gz.sha256"
    tar -xzf "$work/$name.tar.gz" -C "$work"
    (cd "$work/$name" && quietly ./configure --prefix "$prefix" --without-icu --without-readline --without-zlib)
    quietly make -C "$work/$name" -j 4 install
  fi
  link postgresql "${prefix##*/}"
}

# Runs on the Python that moto's installer brings.
install_awscli() {
  local name=awscli-$awscli_version
  install_moto
  if [ ! -d "$tools/$name" ]; then
    begin "the AWS CLI $awscli_version"
    mkdir "$work/$name"
    quietly "$tools/moto/env/bin/python" -m venv "$work/env"
    quietly "$work/env/bin/python" -m pip install --no-cache-dir --target "$work/$name/lib" "awscli==$awscli_version"
    cat >"$work/$name/aws" <<'LAUNCHER'
#!/bin/sh
here=$(cd "${0%/*}" && pwd)
PYTHONPATH=$here/lib exec "$here/../moto/env/bin/python" -S -m awscli "$@"
LAUNCHER
    chmod +x "$work/$name/aws"
    publish "$work/$name" "$tools"
  fi
  link awscli "$name"
}
