/** Spins in a method for long enough to have it compiled. */
public class JitBusy {
    static long hotInJava(long seed) {
        for (int i = 0; i < 100_000; i++) {
            seed = seed * 6364136223846793005L + i;
        }
        return seed;
    }

    public static void main(String[] arguments) {
        long seed = 1;
        for (int i = 0; i < 3000; i++) {
            seed = hotInJava(seed);
        }
        System.out.println(seed);
    }
}
