import java.util.Scanner;

/**
 * For each number of seconds that it reads, reads the clock in a tight loop under 200 frames, and
 * prints the percentage of that time which was taken from it in short interruptions.
 */
public class Interrupted {
    static final long SHORTEST_NS = 500; // well above one reading of the clock
    static final long LONGEST_NS = 100_000; // anything longer is another task, or the hypervisor

    static double measure(int depth, long length) {
        if (depth > 0) return measure(depth - 1, length);
        long last = System.nanoTime(), end = last + length, taken = 0;
        while (last < end) {
            long now = System.nanoTime();
            if (now - last >= SHORTEST_NS && now - last <= LONGEST_NS) taken += now - last;
            last = now;
        }
        return 100.0 * taken / length;
    }

    public static void main(String[] arguments) {
        for (Scanner in = new Scanner(System.in); in.hasNextLine(); )
            System.out.println(measure(200, (long) (Double.parseDouble(in.nextLine()) * 1e9)));
    }
}
