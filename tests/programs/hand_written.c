/* GMP and OpenSSL, whose assembly keeps tables among its code and computes where to jump. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <gmp.h>
#include <openssl/aes.h>
#include <openssl/sha.h>
#include <stdio.h>

int main(void) {
    unsigned char digest[64] = {1}, block[16] = {2};
    AES_KEY key;
    SHA_CTX sha1;
    SHA512_CTX sha512;
    mpz_t product, factor;
    mpz_init_set_ui(product, 3);
    mpz_init(factor);
    for (int round = 1; round < 12; round++) {
        SHA1_Init(&sha1), SHA1_Update(&sha1, digest, sizeof digest), SHA1_Final(digest, &sha1);
        SHA512_Init(&sha512), SHA512_Update(&sha512, digest, 20), SHA512_Final(digest, &sha512);
        AES_set_encrypt_key(digest, 128, &key);
        AES_encrypt(block, block, &key);
        mpz_import(factor, 5 * round, 1, 1, 0, 0, digest);
        mpz_mul(product, product, factor);
        mpz_tdiv_q_ui(product, product, block[0] + 1);
        mpz_gcd(factor, product, factor);
        mpz_mul(factor, factor, factor);
        mpz_add(product, product, factor);
    }
    return gmp_printf("%Zx\n", product) < 0;
}
