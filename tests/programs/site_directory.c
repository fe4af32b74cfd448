// An NSS module, as for LDAP: it knows the user's home, and the host `behind-nat`.
#include <netdb.h>
#include <nss.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

enum nss_status _nss_site_getpwuid_r(uid_t uid, struct passwd *user, char *buffer, size_t size,
                                     int *error) {
    *user = (struct passwd){"root", "x", uid, 0, "", getenv("SITE_HOME"), "/bin/sh"};
    return user->pw_dir ? NSS_STATUS_SUCCESS : NSS_STATUS_NOTFOUND;
}

enum nss_status _nss_site_gethostbyname2_r(const char *name, int family, struct hostent *host,
                                           char *buffer, size_t size, int *error, int *host_error) {
    static char address[] = {10, 99, 0, 1}, *addresses[] = {address, NULL}, *aliases[] = {NULL};
    if (family != AF_INET || strcmp(name, "behind-nat")) {
        *host_error = HOST_NOT_FOUND;
        return NSS_STATUS_NOTFOUND;
    }
    *host = (struct hostent){"behind-nat", aliases, AF_INET, sizeof address, addresses};
    return NSS_STATUS_SUCCESS;
}
