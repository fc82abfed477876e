"""More accounts and reservations than one reply can hold."""

from frame import Case


class Pages(Case):
    def test_accounts_beyond_the_limit_of_a_message_are_listed_and_edited(self):
        cluster = self.up("--nodes 1")
        text = "x" * 4000
        for part in range(9):
            lines = (f"Account - a{part}_{i}:Description={text}:Organization={text}\n" for i in range(500))
            cluster.write("dump", "".join(lines))
            cluster.out("sacctmgr -Q -i load dump")
        cluster.out("sacctmgr -Q -i add user ann account=a8_99")
        self.assertEqual(len(cluster.out("sacctmgr -nP show account format=account").split()), 4501)
        self.assertEqual(cluster.out("sacctmgr -nP show assoc where user=ann format=account"), "a8_99")

    def test_shares_come_whole_and_in_order(self):
        cluster = self.up("--nodes 1")
        account = "a" * 120
        users = [f"u{i:0120}" for i in range(16000)]
        cluster.write("dump", f"Account - {account}\nParent - {account}\n" + "".join(f"User - {u}\n" for u in users))
        cluster.out("sacctmgr -Q -i load dump")
        self.assertEqual(cluster.out(f"sshare -anPU -A {account} -o user").split(), users)

    def test_reservations_come_whole_and_one_on_a_later_page_is_edited(self):
        cluster = self.up("--nodes 1")
        accounts = ",".join(f"a{i:099}" for i in range(1000))
        names = [f"r{i:02}" for i in range(30)]
        for day, name in enumerate(names, 1):
            when = f"StartTime=now+{day}days Duration=60"
            cluster.out(f"scontrol create reservation={name} {when} Nodes=ALL Accounts={accounts}")
        self.assertEqual([line.split()[0] for line in cluster.out("sinfo -hT").splitlines()], names)
        self.assertEqual(len(cluster.out("scontrol -o show reservation " + ",".join(names[5:])).splitlines()), 25)
        cluster.out("scontrol update reservation=r29 Accounts+=last")
        self.assertIn(f"Accounts={accounts},last ", cluster.out("scontrol show reservation r29"))
