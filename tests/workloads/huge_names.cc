// Spins in two functions whose names are tens of kilobytes long and differ only in the middle.
#include "spin.h"

template <class Left, class Right> struct pair_of {
};

template <int Depth> struct nest {
    using inner = typename nest<Depth - 1>::type;
    using type = pair_of<inner &, inner>;
};

template <> struct nest<0> {
    using type = int;
};

template <class Before, int Which, class After> FRAME void hot()
{
    spin(0.1);
}

int main()
{
    hot<nest<10>::type, 1, nest<10>::type>();
    hot<nest<10>::type, 2, nest<10>::type>();
}
