# shellcheck shell=bash disable=SC2154
# Terragrunt, for the import tests and the benchmarks.

terragrunt_version=1.0.6
default_tools+=("terragrunt-$terragrunt_version")

install_terragrunt() {
  local dir=$tools/terragrunt-$terragrunt_version file=terragrunt_$platform
  [ ! -x "$dir/terragrunt" ] || return 0
  begin "terragrunt $terragrunt_version"
  if [ -n "$conda" ]; then
    from_conda "$work/env" --no-deps "terragrunt==$terragrunt_version"
    publish "$work/env/bin/terragrunt" "$dir"
  else
    from_release "$github/gruntwork-io/terragrunt/releases/download/v$terragrunt_version" "$file" SHA256SUMS
    mv "$work/$file" "$work/terragrunt"
    chmod +x "$work/terragrunt"
    publish "$work/terragrunt" "$dir"
  fi
}
