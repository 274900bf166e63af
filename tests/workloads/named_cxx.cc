// Functions whose demangled names have a few bytes, 15 KB and 250 KB.
#include "spin.h"

namespace shop
{
template <typename Item> struct Basket {
    FRAME static void total(double seconds)
    {
        spin(seconds);
    }
};

template <typename A, typename B> struct Pair {
};
template <int depth> struct Tree {
    using type = Pair<typename Tree<depth - 1>::type, typename Tree<depth - 1>::type>;
};
template <> struct Tree<0> {
    using type = int;
};
} // namespace shop

int main()
{
    shop::Basket<int>::total(0.05);
    shop::Basket<shop::Tree<10>::type>::total(0.05);
    shop::Basket<shop::Tree<14>::type>::total(0.05);
}
