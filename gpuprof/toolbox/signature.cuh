// Spells a kernel's parameter types as numbers in a template's name, where Python can read them.
// A number is kind + 8 * pointee's kind + 64 * pointee's size + 1024 * size.
namespace gpuprof_types {
enum { kOther, kSigned, kUnsigned, kFloat, kBool, kPointer };

template <class Type> struct Number { enum { kKind = kOther, kSize = 0 }; };
template <class Type> struct Number<const Type> : Number<Type> {};
#define GPUPROF_NUMBER(type, kind) \
    template <> struct Number<type> { enum { kKind = kind, kSize = sizeof(type) }; };
GPUPROF_NUMBER(bool, kBool)
GPUPROF_NUMBER(char, kSigned)
GPUPROF_NUMBER(signed char, kSigned)
GPUPROF_NUMBER(short, kSigned)
GPUPROF_NUMBER(int, kSigned)
GPUPROF_NUMBER(long, kSigned)
GPUPROF_NUMBER(long long, kSigned)
GPUPROF_NUMBER(unsigned char, kUnsigned)
GPUPROF_NUMBER(unsigned short, kUnsigned)
GPUPROF_NUMBER(unsigned int, kUnsigned)
GPUPROF_NUMBER(unsigned long, kUnsigned)
GPUPROF_NUMBER(unsigned long long, kUnsigned)
GPUPROF_NUMBER(float, kFloat)
GPUPROF_NUMBER(double, kFloat)
#undef GPUPROF_NUMBER

template <class Type> struct Code {
    enum { kValue = (__is_enum(Type) ? +kSigned : +Number<Type>::kKind) + 1024 * sizeof(Type) };
};
template <class Type> struct Code<Type*> {
    enum { kValue = kPointer + 8 * Number<Type>::kKind + 64 * Number<Type>::kSize + 1024 * 8 };
};

template <unsigned...> struct Codes {};
template <class> struct Of;
template <class... Types> struct Of<void (*)(Types...)> { typedef Codes<Code<Types>::kValue...> List; };
#ifdef __cpp_noexcept_function_type
template <class... Types> struct Of<void (*)(Types...) noexcept> : Of<void (*)(Types...)> {};
#endif
template <class> __global__ void carrier() {}
}
