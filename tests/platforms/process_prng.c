// Rust's standard library gets random bytes from a function that Windows 10 has and Wine 8 lacks. Built as
// bcryptprimitives.dll, this gives Wine that function. Nothing of it goes into a build for Windows.

#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T length) {
    return RtlGenRandom(bytes, (ULONG)length);
}
