/** Chains loads this many times, under other numbers. */
public class Twin0000 implements Runnable {
    public static long sink;

    static long spin(long seed) {
        for (long i = 0; i < 500; i++) seed = seed * 31 + (i ^ seed >> 7);
        return seed;
    }

    public void run() {
        for (int i = 0; i < 200; i++) sink += spin(i); // calls spin
    }
}
