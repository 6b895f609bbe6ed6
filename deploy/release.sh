#!/usr/bin/env bash
# Adds the tarball, the image, the chart, an SBOM and checksums to a folder that has the wheels.
# BASE_IMAGE replaces the image's base.
set -euo pipefail

[[ $# == 3 ]] || { echo "usage: [CUDA=1] $0 BINARY LIBTORCH DIST" >&2 && exit 2; }
binary=$1 libtorch=$2 dist=$(realpath "$3") repository=$(dirname "$0")/..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/stage

"$repository/deploy/image/stage-program.sh" "$binary" "$libtorch" "$stage"
read -r _ version < <("$stage/bin/spanwatch" --version)
name=spanwatch-$version-linux-$(uname -m)
[[ ${CUDA:-0} == 0 ]] || name+=-cuda
tar --create --gzip --file "$dist/$name.tar.gz" --owner=0 --group=0 \
  --directory "$work" --transform "s/^stage/$name/" stage

# The staged files take the place of the Dockerfile's first stage, so the image has the wheel's binary.
"$repository/deploy/image/stage-model.sh" "$stage"
buildah build --file "$repository/deploy/Dockerfile" --build-context build="$work" \
  ${BASE_IMAGE:+--build-arg BASE_IMAGE="$BASE_IMAGE"} --tag "spanwatch:$version" "$repository"
rm -f "$dist/$name.oci.tar"
buildah push "spanwatch:$version" "oci-archive:$dist/$name.oci.tar:spanwatch:$version"

helm package "$repository/helm/spanwatch" --destination "$dist"

mkdir "$work/parts"
cp -R "$repository/Cargo.lock" "$libtorch"/../{torch,nvidia_*}-*.dist-info "$work/parts"
SYFT_CHECK_FOR_APP_UPDATE=false syft scan "dir:$work/parts" --select-catalogers=-file \
  --source-name spanwatch --source-version "$version" --output cyclonedx-json="$dist/$name.cdx.json"

cd "$dist"
sha256sum spanwatch* >SHA256SUMS
