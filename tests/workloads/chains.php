<?php
// chains.php SECONDS: spends about that much time in each of three known chains.

function spin(float $seconds): void
{
    $end = microtime(true) + $seconds;
    while (microtime(true) < $end) {
        for ($total = 0, $number = 0; $number < 3000; $number++) {
            $total += $number;
        }
    }
}

class Shop
{
    public function checkout(float $seconds): void
    {
        spin($seconds);
    }
}

function produce(float $seconds): Generator
{
    spin($seconds);
    yield 1;
}

function visit(float $seconds): void
{
    spin($seconds);
}

function main(float $seconds): void
{
    (new Shop())->checkout($seconds);
    foreach (produce($seconds) as $_) {
    }
    array_map('visit', [$seconds]);
}

main((float)$argv[1]);
