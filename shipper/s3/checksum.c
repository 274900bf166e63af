#include "s3/checksum.h"

#include "base/alloc.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <sys/stat.h>

#define BLOCK_SIZE (64 * KiB)

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

/* NULL if the algorithm is not to be had. */
static EVP_MD_CTX *begin(const EVP_MD *algorithm)
{
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *digest = EVP_MD_CTX_new();

    if (digest && EVP_DigestInit_ex(digest, algorithm, NULL))
        return take_ptr(&digest);
    ERR_clear_error();
    return NULL;
}

static void finish(EVP_MD_CTX *sha256, EVP_MD_CTX *md5, struct checksums *ret)
{
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    EVP_DigestFinal_ex(sha256, bytes, &size);
    for (size_t i = 0; i < size; i++)
        text_format(ret->sha256_hex + 2 * i, 3, "%02x", bytes[i]);
    if (md5 && EVP_DigestFinal_ex(md5, bytes, &size))
        EVP_EncodeBlock((uint8_t *)ret->md5_base64, bytes, (int)size);
}

int checksums_of_file(int fd, struct checksums *ret)
{
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *sha256 = begin(EVP_sha256());
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *md5 = begin(EVP_md5());
    _cleanup_free_ uint8_t *block = xmalloc(BLOCK_SIZE);
    struct stat status;

    if (!sha256)
        return fail(-ENOTSUP, "OpenSSL offers no SHA-256; check its configuration");
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot read its size");
    *ret = (struct checksums){.size = (uint64_t)status.st_size};
    for (uint64_t offset = 0; offset < ret->size; offset += BLOCK_SIZE) {
        size_t size = (size_t)MIN(BLOCK_SIZE, ret->size - offset);
        int r = pread_all(fd, block, size, offset);

        if (r < 0)
            return r;
        EVP_DigestUpdate(sha256, block, size);
        if (md5)
            EVP_DigestUpdate(md5, block, size);
    }
    finish(sha256, md5, ret);
    return 0;
}
