#!/bin/sh
# Make a private authority, one certificate signed by it, and a Dask configuration that uses them.
# Whoever can read FOLDER can run code on the cluster.
set -eu
folder=${1:?usage: certificates.sh FOLDER [DAYS]}
days=${2:-365}
if [ -e "$folder/dask.yaml" ]; then
    echo "$folder already holds certificates; remove it, or name another folder" >&2
    exit 1
fi
umask 077
mkdir -p "$folder"
cd "$folder"

new_certificate() {
    openssl req -x509 -days "$days" -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@" \
        2>openssl.log || { cat openssl.log >&2; exit 1; }
}
new_certificate -subj "/CN=mgreduce authority" -keyout ca.key -out ca.pem
new_certificate -subj "/CN=mgreduce member" -keyout member.key -out member.pem \
    -CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
rm ca.key openssl.log # Without the authority's key, no other certificate can ever be signed.

cat >dask.yaml <<END
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: "$PWD/ca.pem"
      scheduler: &member {cert: "$PWD/member.pem", key: "$PWD/member.key"}
      worker: *member
      client: *member
END
echo "export DASK_CONFIG='$PWD/dask.yaml'"
