-- A cache that release 0.2 wrote. Every later release must open it whole.
PRAGMA application_id = 1397773133;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE cubins (
  source TEXT NOT NULL,
  architecture INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  image BLOB NOT NULL,
  checksum TEXT NOT NULL,
  saved_at INTEGER NOT NULL,
  PRIMARY KEY (source, architecture, compiler)
);
CREATE TABLE live (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  config TEXT NOT NULL,
  route TEXT NOT NULL,
  launches INTEGER NOT NULL,
  batch REAL NOT NULL,
  time_us REAL NOT NULL,
  samples INTEGER NOT NULL,
  bytes REAL NOT NULL,
  saved_at INTEGER NOT NULL,
  UNIQUE (device, problem)
);
CREATE TABLE marks (name TEXT PRIMARY KEY);
CREATE TABLE misses (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  batch INTEGER NOT NULL,
  sample BLOB NOT NULL, launches INTEGER NOT NULL DEFAULT 0, cost_us REAL NOT NULL DEFAULT 0,
  UNIQUE (device, problem)
);
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  uid TEXT NOT NULL UNIQUE,
  device TEXT NOT NULL,
  compiler TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  batch INTEGER NOT NULL,
  preset TEXT NOT NULL,
  workload TEXT NOT NULL,
  real_sample INTEGER NOT NULL,
  label TEXT NOT NULL,
  seed INTEGER NOT NULL,
  strategy TEXT NOT NULL,
  budget_s REAL NOT NULL,
  started_at INTEGER NOT NULL,
  finished INTEGER NOT NULL,
  facts TEXT NOT NULL
);
INSERT INTO "runs" VALUES(1,'2bef79f7aa2b31219130838391ae6ac1','cpu: AMD EPYC, 2 cores','built-in','op=sparse-linear direction=forward dtype=float32 index=int32 inputs=50 width=8 psqt=0 max_active=2 values=0 bias=1 activation=none alignment=16',64,64,'','generated:halfka',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=1.500
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.0833,0.1458,0.2396,0.3854,0.6354,0.9271
threads_per_processor=2048
touched_rows=39
');
INSERT INTO "runs" VALUES(2,'0ace481c5cea028a0afba2e8c2e0fe57','cpu: AMD EPYC, 2 cores','built-in','op=sparse-linear direction=backward dtype=float32 index=int32 inputs=50 width=8 psqt=0 max_active=2 values=0 bias=1 activation=none alignment=16',64,64,'','generated:halfka',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=1.500
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.0833,0.1458,0.2396,0.3854,0.6354,0.9271
threads_per_processor=2048
touched_rows=39
');
INSERT INTO "runs" VALUES(3,'c2b569f9223e0b8d3fec93cf8b00182d','cpu: AMD EPYC, 2 cores','built-in','op=embedding-collection direction=forward collection=2x30x4 bag_length=1 pooling=sum optimizer=adam dtype=float32 float_output=0 index=int64 values=0 values_gradient=0 vector=4',64,64,'','generated:zipf-1.05x2',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=2.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.1094,0.2031,0.3359,0.5469,0.7266,0.9219
threads_per_processor=2048
touched_rows=42
');
INSERT INTO "runs" VALUES(4,'5640aad2875859cc6a99ef58b0089e6c','cpu: AMD EPYC, 2 cores','built-in','op=embedding-collection direction=backward collection=2x30x4 bag_length=1 pooling=sum optimizer=adam dtype=float32 float_output=0 index=int64 values=0 values_gradient=0 vector=4',64,64,'','generated:zipf-1.05x2',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=2.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.1094,0.2031,0.3359,0.5469,0.7266,0.9219
threads_per_processor=2048
touched_rows=42
');
INSERT INTO "runs" VALUES(5,'84438c99aabf206f5d5687d1a2c3c21d','cpu: AMD EPYC, 2 cores','built-in','op=bucketed-linear direction=forward dtype=float32 index=int64 in_features=4 out_features=2 buckets=2 alignment=8',64,64,'','generated:none',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=0.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=
threads_per_processor=2048
touched_rows=0
');
INSERT INTO "runs" VALUES(6,'cbcdd70b8109b78b218bad19e61567b4','cpu: AMD EPYC, 2 cores','built-in','op=bucketed-linear direction=backward dtype=float32 index=int64 in_features=4 out_features=2 buckets=2 alignment=8',64,64,'','generated:none',0,'',0,'guided',0.2,1798721233,1,'architecture=0
driver=
l2_bytes=0
mean_entries=0.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=
threads_per_processor=2048
touched_rows=0
');
CREATE TABLE samples (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  is_degenerate INTEGER NOT NULL,
  indices BLOB NOT NULL,
  UNIQUE (device, problem)
);
CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  status TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  registers INTEGER NOT NULL,
  local_bytes INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  occupancy REAL NOT NULL,
  elapsed_s REAL NOT NULL,
  log TEXT NOT NULL
);
INSERT INTO "trials" VALUES(1,1,'cpu_slices(slice=16,threads=2,vector=16)','c50c85993c4148903132aeaeb130d222','ok',1.21150151244364678859e+00,2.4477380298184765045e-02,32,0,0,0,0.0,1.35813010019774083048e-02,'');
INSERT INTO "trials" VALUES(2,2,'cpu_slices(slice=16,threads=2,vector=16)','0f13c9c6c9f9d05b36af6d607dd6c80c','ok',1.91299841389991343021e+00,8.13843899581812718624e-03,8,0,0,0,0.0,1.68463299996801652014e-03,'');
INSERT INTO "trials" VALUES(3,2,'cpu_slices(slice=16,threads=1,vector=4)','485959cc2a518453399a068f0b94caed','ok',1.61199932335875928401e+00,1.93144900846981409925e-02,32,0,0,0,0.0,3.05189199934829957783e-03,'');
INSERT INTO "trials" VALUES(4,1,'cpu_slices(slice=16,threads=1,vector=4)','beae72b6a0f87cf741aeb231c6bf821f','ok',1.43699980981182307004e+00,1.54772375661235018357e-02,2,0,0,0,0.0,2.91031820015632547438e-02,'');
INSERT INTO "trials" VALUES(5,1,'cpu_slices(slice=16,threads=1,vector=8)','5a4fd55560b9a6c005710da534ddefa8','ok',2.04399839276447892189e+00,0.0,1,0,0,0,0.0,3.62060660008864942938e-02,'');
INSERT INTO "trials" VALUES(6,2,'cpu_slices(slice=16,threads=2,vector=8)','ad8cd9a5476e6f377dd20a0422f31399','ok',2.78399966191500425338e+00,0.0,1,0,0,0,0.0,3.22262759982550051063e-02,'');
INSERT INTO "trials" VALUES(7,2,'cpu_slices(slice=16,threads=1,vector=8)','63838b002fb5f1292491e39c7a44f306','ok',3.2249990908894687891e+00,0.0,1,0,0,0,0.0,3.37037989993405062705e-02,'');
INSERT INTO "trials" VALUES(8,1,'cpu_slices(slice=16,threads=2,vector=8)','ba31a21b244a02d8ab4d9abfdef3621b','ok',1.89300044439733028411e+00,0.0,1,0,0,0,0.0,6.12388420013303402811e-02,'');
INSERT INTO "trials" VALUES(9,2,'cpu_slices(slice=16,threads=1,vector=16)','60bee8056a906408ecfce8caaeaa7612','ok',3.47500099451281130313e+00,0.0,1,0,0,0,0.0,4.95010609993187244981e-02,'');
INSERT INTO "trials" VALUES(10,1,'cpu_slices(slice=16,threads=2,vector=4)','a36f26e8cf7eed0a6fa3eb1e4825ccbd','ok',2.81399843515828251838e+00,0.0,1,0,0,0,0.0,6.42552110002725385129e-02,'');
INSERT INTO "trials" VALUES(11,1,'cpu_slices(slice=16,threads=1,vector=16)','ce72eacd605fdbadf12cdf9f3e3f2b24','ok',1.82199801201932132244e+00,0.0,1,0,0,0,0.0,7.60158570010389667004e-02,'');
INSERT INTO "trials" VALUES(12,3,'cpu_collection(task_entries=1024,threads=2)','3f9571cb99ca3a47f519cdfa9f529877','ok',2.55350096267648041248e+00,1.77092188214577270222e-02,32,0,0,0,0.0,5.11928600099054165184e-03,'');
INSERT INTO "trials" VALUES(13,4,'cpu_collection(task_entries=1024,threads=2)','18ce19e5336cdc716be6bd0f53130af5','ok',3.13949931296519935131e+00,1.67651264978637935809e-02,32,0,0,0,0.0,4.43280199760920368134e-03,'');
INSERT INTO "trials" VALUES(14,3,'cpu_collection(task_entries=4096,threads=1)','8db3c91aefe049d05fa411a89d1abf4c','ok',2.25849908019881695508e+00,9.51802970789039810839e-03,16,0,0,0,0.0,2.90280150002217851579e-02,'');
INSERT INTO "trials" VALUES(15,3,'cpu_collection(task_entries=256,threads=2)','2acc3e8a6eca3a47f50b94b82ef52a88','ok',2.25849908019881695508e+00,6.56506427474362174584e-03,8,0,0,0,0.0,3.03596920020936522632e-02,'');
INSERT INTO "trials" VALUES(16,3,'cpu_collection(task_entries=64,threads=1)','dfdd67c602a400917ee9ddb64a6e2621','ok',2.30349905905313789844e+00,1.25516673747317116655e-02,8,0,0,0,0.0,3.15172280024853534996e-02,'');
INSERT INTO "trials" VALUES(17,3,'cpu_collection(task_entries=1024,threads=1)','4ed69ed1cbccb30729cb1164883a66de','ok',2.29849865718279033899e+00,6.44846927025916928644e-03,8,0,0,0,0.0,3.27226660010637715458e-02,'');
INSERT INTO "trials" VALUES(18,3,'cpu_collection(task_entries=4096,threads=2)','66a518a591d5b68a92781c26293a2547','ok',2.27849886869080364704e+00,6.50743866046951235232e-03,8,0,0,0,0.0,3.40072920007514767348e-02,'');
INSERT INTO "trials" VALUES(19,3,'cpu_collection(task_entries=256,threads=1)','22aae2e6a6ccb30729bcd259b1cc0c99','ok',2.25350049731787294149e+00,3.61771752598123285532e-03,8,0,0,0,0.0,3.51069919997826218605e-02,'');
INSERT INTO "trials" VALUES(20,3,'cpu_collection(task_entries=64,threads=2)','c92c33332e5baa09fb16d0b95c2efd5a','ok',2.38800021179486066102e+00,2.51433416843322397882e-02,4,0,0,0,0.0,3.72897180022846441715e-02,'');
INSERT INTO "trials" VALUES(21,4,'cpu_collection(task_entries=4096,threads=1)','00e2548f60bbffa1a85f47d45b5e0c07','ok',4.34599860454909503459e+00,0.0,1,0,0,0,0.0,4.61477389981155283749e-02,'');
INSERT INTO "trials" VALUES(22,4,'cpu_collection(task_entries=4096,threads=2)','a74d94464a95952f6c2ed90ec0439a1f','ok',3.95600000047124922275e+00,5.99643288637201760105e-02,2,0,0,0,0.0,4.76555379973433446139e-02,'');
INSERT INTO "trials" VALUES(23,4,'cpu_collection(task_entries=64,threads=1)','962da2ac02de7e8a16267b45eab2218d','ok',3.71599890058860182762e+00,2.39391233604125917844e-02,2,0,0,0,0.0,4.89403440005844458937e-02,'');
INSERT INTO "trials" VALUES(24,4,'cpu_collection(task_entries=256,threads=1)','109aa93d8e427c3c2914a202a92f0b8d','ok',3.52549977833405137062e+00,3.38536602681713191809e-02,2,0,0,0,0.0,5.00578409992158412933e-02,'');
INSERT INTO "trials" VALUES(25,4,'cpu_collection(task_entries=1024,threads=1)','472b64a6805cb7b6696f5afbc73c7ca5','ok',3.05499997921288,1.21326620240261411065e-02,32,0,0,0,0.0,5.60749949981982354074e-02,'');
INSERT INTO "trials" VALUES(26,4,'cpu_collection(task_entries=64,threads=2)','8f95655ae27679de4e4180627eb334cd','ok',5.0279995775781571865e+00,0.0,1,0,0,0,0.0,6.41860629984876140952e-02,'');
INSERT INTO "trials" VALUES(27,4,'cpu_collection(task_entries=256,threads=2)','4f93638a2134b25408fbdf7b8f1b720d','ok',4.51700179837644100189e+00,0.0,1,0,0,0,0.0,8.00424730005033779889e-02,'');
INSERT INTO "trials" VALUES(28,5,'cpu_buckets(threads=1)','9ed46d5037b04791dcc0867e15976d07','ok',4.19999196310527622699e-01,3.1764909028701111826e-02,32,0,0,0,0.0,1.45702209993032738566e-02,'');
INSERT INTO "trials" VALUES(29,6,'cpu_buckets(threads=1)','5c95827cb09651c63db98746fa47bd98','ok',2.2129988792585209012e+00,1.30625282239404776063e-02,16,0,0,0,0.0,1.27406419996987096965e-02,'');
INSERT INTO "trials" VALUES(30,6,'cpu_buckets(threads=2)','b0e9fb82075db896bd2e732f8adf6498','ok',2.33800165005959570407e+00,2.18780190301323396173e-02,4,0,0,0,0.0,1.4029554000444477424e-02,'');
INSERT INTO "trials" VALUES(31,5,'cpu_buckets(threads=2)','367a390047aff46a653a81681b5c981b','ok',5.80999767407774925231e-01,0.0,1,0,0,0,0.0,3.17234450012620072811e-02,'');
CREATE TABLE winners (
  device TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  run INTEGER NOT NULL REFERENCES runs,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  default_us REAL NOT NULL,
  classic_us REAL NOT NULL,
  noise TEXT NOT NULL,
  PRIMARY KEY (device, shape, bucket, compiler)
);
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=sparse-linear direction=forward dtype=float32 index=int32 inputs=50 width=8 psqt=0 max_active=2 values=0 bias=1 activation=none alignment=16',64,'built-in',1,'cpu_slices(slice=16,threads=2,vector=16)','c50c85993c4148903132aeaeb130d222',1.24199868878349661827e+00,3.5810167604965463528e-02,48,1.24199868878349661827e+00,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=sparse-linear direction=backward dtype=float32 index=int32 inputs=50 width=8 psqt=0 max_active=2 values=0 bias=1 activation=none alignment=16',64,'built-in',2,'cpu_slices(slice=16,threads=1,vector=4)','485959cc2a518453399a068f0b94caed',1.57199974637478590011e+00,2.82927407037129596822e-02,48,1.86299985216464847326e+00,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=embedding-collection direction=forward collection=2x30x4 bag_length=1 pooling=sum optimizer=adam dtype=float32 float_output=0 index=int64 values=0 values_gradient=0 vector=4',64,'built-in',3,'cpu_collection(task_entries=1024,threads=2)','3f9571cb99ca3a47f519cdfa9f529877',2.24400173465255647897e+00,6.27578192571168723412e-03,48,2.24400173465255647897e+00,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=embedding-collection direction=backward collection=2x30x4 bag_length=1 pooling=sum optimizer=adam dtype=float32 float_output=0 index=int64 values=0 values_gradient=0 vector=4',64,'built-in',4,'cpu_collection(task_entries=1024,threads=2)','18ce19e5336cdc716be6bd0f53130af5',3.05499997921288,1.69860799378864224529e-02,48,3.05499997921288,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=bucketed-linear direction=forward dtype=float32 index=int64 in_features=4 out_features=2 buckets=2 alignment=8',64,'built-in',5,'cpu_buckets(threads=1)','9ed46d5037b04791dcc0867e15976d07',4.21001459471881389617e-01,3.53597870796031922557e-03,48,4.21001459471881389617e-01,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=bucketed-linear direction=backward dtype=float32 index=int64 in_features=4 out_features=2 buckets=2 alignment=8',64,'built-in',6,'cpu_buckets(threads=1)','5c95827cb09651c63db98746fa47bd98',2.14299871004186570644e+00,2.42148880510234046359e-02,48,2.14299871004186570644e+00,0.0,'');
CREATE INDEX runs_by_problem ON runs (device, shape, bucket);
CREATE INDEX trials_by_run ON trials (run);
COMMIT;
