BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE audit (
	id INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	actor TEXT,
	address TEXT,
	action TEXT NOT NULL,
	workspace_id TEXT,
	workspace TEXT,
	target TEXT NOT NULL,
	outcome TEXT NOT NULL,
	detail TEXT NOT NULL,
	CONSTRAINT pk_audit PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1.7981799256401472092e+09,NULL,NULL,'create_user',NULL,NULL,'admin','done','');
INSERT INTO "audit" VALUES(2,1.79817992564430689816e+09,NULL,NULL,'create_token',NULL,NULL,'admin','done','From STEPSIGHT_HUB_ADMIN_TOKEN');
INSERT INTO "audit" VALUES(3,1.79817992595326113696e+09,'admin','127.0.0.1','create_workspace','ws-28c2c56968db','vision','vision','done','');
INSERT INTO "audit" VALUES(4,1.79817992596697044365e+09,'admin','127.0.0.1','create_dataset','ws-28c2c56968db','vision','logs','done','file:///srv/hub/root/vision');
INSERT INTO "audit" VALUES(5,1.79817992612064957613e+09,'admin','127.0.0.1','create_user',NULL,NULL,'developer','done','');
INSERT INTO "audit" VALUES(6,1.79817992613477706902e+09,'admin','127.0.0.1','create_token',NULL,NULL,'developer','done','token-8b421b6240ee');
INSERT INTO "audit" VALUES(7,1.79817992614958024021e+09,'admin','127.0.0.1','set_member','ws-28c2c56968db','vision','developer','done','developer');
INSERT INTO "audit" VALUES(8,1.7981799262965929508e+09,'developer','127.0.0.1','sign_in',NULL,NULL,'developer','done','');
INSERT INTO "audit" VALUES(9,1.79817992642906928062e+09,NULL,'127.0.0.1','check_password',NULL,NULL,'developer','refused','');
INSERT INTO "audit" VALUES(10,1.79817992644145178797e+09,'developer','127.0.0.1','create_job','ws-28c2c56968db','vision','job-7467d3cb705c','done','train');
INSERT INTO "audit" VALUES(11,1.79817992646351337438e+09,'developer','127.0.0.1','create_instance','ws-28c2c56968db','vision','pooled','done','quota');
INSERT INTO "audit" VALUES(12,1.79817992696833443637e+09,'developer','127.0.0.1','create_share','ws-28c2c56968db','vision','pooled','done','share-78d7071eaad5');
INSERT INTO "audit" VALUES(13,1.79817992698415684703e+09,'admin','127.0.0.1','create_instance','ws-28c2c56968db','vision','paid','done','pay-as-you-go');
INSERT INTO "audit" VALUES(14,1.79817992843573164945e+09,'admin','127.0.0.1','stop_instance','ws-28c2c56968db','vision','paid','done','');
INSERT INTO "audit" VALUES(15,1.79817992851347351079e+09,'admin','127.0.0.1','change_instance','ws-28c2c56968db','vision','paid','done','mounts');
CREATE TABLE datasets (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	name TEXT NOT NULL,
	description TEXT NOT NULL,
	network TEXT,
	created_at DOUBLE NOT NULL,
	uri TEXT,
	endpoint TEXT,
	bucket_region TEXT,
	sealed_keys TEXT,
	CONSTRAINT pk_datasets PRIMARY KEY (id),
	CONSTRAINT fk_datasets_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT fk_datasets_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE,
	CONSTRAINT uq_datasets_workspace_id_name UNIQUE (workspace_id, name)
);
INSERT INTO "datasets" VALUES('data-3475d7fdbd48','ws-28c2c56968db','user-94daff60b8b5','logs','',NULL,1.79817992596625685691e+09,'file:///srv/hub/root/vision',NULL,NULL,NULL);
CREATE TABLE facts (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	until DOUBLE,
	CONSTRAINT pk_facts PRIMARY KEY (name)
);
INSERT INTO "facts" VALUES('key','5f94d0928a97f92613dab6e95a29842075a36439241baf747abbd13f67b5af13',NULL);
INSERT INTO "facts" VALUES('admins','',NULL);
INSERT INTO "facts" VALUES('reconciler','local',1.79817994089282321931e+09);
INSERT INTO "facts" VALUES('pool lab','',NULL);
INSERT INTO "facts" VALUES('members ws-28c2c56968db','',NULL);
INSERT INTO "facts" VALUES('guesses','',NULL);
CREATE TABLE guesses (
	id TEXT NOT NULL,
	user_name TEXT NOT NULL,
	address TEXT NOT NULL,
	at DOUBLE NOT NULL,
	CONSTRAINT pk_guesses PRIMARY KEY (id)
);
INSERT INTO "guesses" VALUES('guess-79d74f95f5cc','developer','127.0.0.1',1.7981799263027889728e+09);
CREATE TABLE instances (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	name TEXT,
	description TEXT NOT NULL,
	visibility TEXT NOT NULL,
	region TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	resource_type TEXT NOT NULL,
	millicpus INTEGER NOT NULL,
	memory_mib INTEGER NOT NULL,
	instance_type TEXT,
	price_per_hour DOUBLE,
	pool TEXT,
	priority INTEGER,
	network TEXT,
	subnet TEXT,
	security_group TEXT,
	stop_at DOUBLE,
	stop_after_s INTEGER,
	stop_idle_s INTEGER,
	status TEXT NOT NULL,
	reason TEXT,
	warning TEXT,
	generation INTEGER NOT NULL,
	launched_at DOUBLE,
	address TEXT,
	crashes INTEGER NOT NULL,
	retry_at DOUBLE,
	requested_at DOUBLE,
	started_at DOUBLE,
	active_at DOUBLE,
	log TEXT NOT NULL,
	CONSTRAINT pk_instances PRIMARY KEY (id),
	CONSTRAINT fk_instances_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT fk_instances_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE,
	CONSTRAINT uq_instances_workspace_id_name UNIQUE (workspace_id, name)
);
INSERT INTO "instances" VALUES('board-6765d552bd69','ws-28c2c56968db','user-8f9e0fc94d5b','pooled','Größe','private','local',1.79817992645635628705e+09,'quota',1000,2048,NULL,NULL,'lab',7,NULL,NULL,NULL,32472144000.0,NULL,60,'running',NULL,NULL,1,1.79817992646518635749e+09,'unix:/srv/hub/data/run/board-6765d552bd69-1/home/s',0,NULL,1.79817992645838832859e+09,1.79817992694149255752e+09,NULL,'');
INSERT INTO "instances" VALUES('board-a94f14dbea14','ws-28c2c56968db','user-94daff60b8b5','paid','','private','local',1.79817992698235154156e+09,'pay_as_you_go',1000,2048,'small',1.0,NULL,NULL,'lab','a','open',NULL,NULL,NULL,'stopped',NULL,NULL,1,NULL,NULL,0,NULL,1.79817992698356270793e+09,NULL,NULL,'2026-12-25 06:25:27 UTC, hub: Running.
2026-12-25 06:25:28 UTC, hub: Stopped.
');
CREATE TABLE jobs (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	name TEXT NOT NULL,
	state TEXT NOT NULL,
	region TEXT NOT NULL,
	command JSON NOT NULL,
	host TEXT NOT NULL,
	mounts JSON NOT NULL,
	exit_code INTEGER,
	created_at DOUBLE NOT NULL,
	ended_at DOUBLE,
	lost_at DOUBLE,
	CONSTRAINT pk_jobs PRIMARY KEY (id),
	CONSTRAINT fk_jobs_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT fk_jobs_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE
);
INSERT INTO "jobs" VALUES('job-7467d3cb705c','ws-28c2c56968db','user-8f9e0fc94d5b','train','failed','local','["python", "train.py"]','','[{"path": "/out", "dataset": "logs", "uri": null, "sub_path": ""}]',1,1.79817992644071960447e+09,1.79817992643926119803e+09,NULL);
CREATE TABLE members (
	workspace_id TEXT NOT NULL,
	user_id TEXT NOT NULL,
	role TEXT NOT NULL,
	CONSTRAINT pk_members PRIMARY KEY (workspace_id, user_id),
	CONSTRAINT fk_members_user_id FOREIGN KEY(user_id) REFERENCES users (id),
	CONSTRAINT fk_members_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE
);
INSERT INTO "members" VALUES('ws-28c2c56968db','user-94daff60b8b5','owner');
INSERT INTO "members" VALUES('ws-28c2c56968db','user-8f9e0fc94d5b','developer');
CREATE TABLE mounts (
	id TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	position INTEGER NOT NULL,
	type TEXT NOT NULL,
	name TEXT NOT NULL,
	path TEXT NOT NULL,
	dataset_id TEXT,
	job_id TEXT,
	uri TEXT,
	endpoint TEXT,
	bucket_region TEXT,
	sealed_keys TEXT,
	CONSTRAINT pk_mounts PRIMARY KEY (id),
	CONSTRAINT fk_mounts_dataset_id FOREIGN KEY(dataset_id) REFERENCES datasets (id),
	CONSTRAINT fk_mounts_instance_id FOREIGN KEY(instance_id) REFERENCES instances (id) ON DELETE CASCADE,
	CONSTRAINT fk_mounts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "mounts" VALUES('mount-b4b52c74adde','board-6765d552bd69',0,'dataset','logs','exp','data-3475d7fdbd48',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-a98c57957b38','board-a94f14dbea14',0,'dataset','logs','exp','data-3475d7fdbd48',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-b43db5439e62','board-a94f14dbea14',1,'job','train','/out/exp','data-3475d7fdbd48','job-7467d3cb705c',NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-3a5b363de87e','board-a94f14dbea14',2,'object_store','team','',NULL,NULL,'s3://logs/team','http://127.0.0.1:1',NULL,'gAAAAABrLgxY44PTZp8XQommHp2AdvKrqk93oqnvH1injeUcQagkgRLLXwGyVK2maPx7GQ3GcgEX2iYLxSew_taV_OAWAO5xnrV-jUSfFKCt_Z5M1u06CTPqq8Kno1_gnMyEro23hUBkIqPMYvHyP7Rz-rzaFYYG0w==');
CREATE TABLE shares (
	id TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	digest TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	expires_at DOUBLE NOT NULL,
	CONSTRAINT pk_shares PRIMARY KEY (id),
	CONSTRAINT fk_shares_instance_id FOREIGN KEY(instance_id) REFERENCES instances (id) ON DELETE CASCADE,
	CONSTRAINT fk_shares_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT uq_shares_digest UNIQUE (digest)
);
INSERT INTO "shares" VALUES('share-78d7071eaad5','board-6765d552bd69','user-8f9e0fc94d5b','9388291c0e396287d1aa34801e34423e9f56b2a2c335208a8bcf860b28ca3a40',1.79817992696756982808e+09,1.79878472696635317799e+09);
CREATE TABLE tokens (
	id TEXT NOT NULL,
	user_id TEXT NOT NULL,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	digest TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	expires_at DOUBLE,
	revoked BOOLEAN NOT NULL,
	CONSTRAINT pk_tokens PRIMARY KEY (id),
	CONSTRAINT fk_tokens_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE,
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('token-fd51038d782c','user-94daff60b8b5','environment','environment','9a3e3f9e317edda8f8cf8e8093e6c2750539201b1153fee6681e4bce7b069e6d',1.79817992564503979684e+09,NULL,0);
INSERT INTO "tokens" VALUES('token-8b421b6240ee','user-8f9e0fc94d5b','api','','2ca423e76b96dad113e5cbd6abb94364a037f0466509cb08bfd2cbfc11ed85a6',1.79817992613410973547e+09,NULL,0);
INSERT INTO "tokens" VALUES('token-9008d539f33d','user-8f9e0fc94d5b','session','','3f6362e5317354ab98200e1b9fd49c5d09415163e3074dd670727afc8ef7039c',1.79817992629602718354e+09,1.79938952629522514346e+09,0);
CREATE TABLE usage (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	workspace TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	instance TEXT NOT NULL,
	owner TEXT NOT NULL,
	resource_type TEXT NOT NULL,
	"plan" TEXT,
	millicpus INTEGER NOT NULL,
	memory_mib INTEGER NOT NULL,
	price_per_hour DOUBLE NOT NULL,
	since DOUBLE NOT NULL,
	until DOUBLE NOT NULL,
	open BOOLEAN NOT NULL,
	CONSTRAINT pk_usage PRIMARY KEY (id)
);
INSERT INTO "usage" VALUES('usage-36aaff97b4ad','ws-28c2c56968db','vision','board-6765d552bd69','pooled','developer','quota','lab',1000,2048,0.0,1.79817992694149255752e+09,1.79817992854839468004e+09,1);
INSERT INTO "usage" VALUES('usage-46cb1b9f8a94','ws-28c2c56968db','vision','board-a94f14dbea14','paid','admin','pay_as_you_go','small',1000,2048,1.0,1.79817992738614559171e+09,1.79817992843061709405e+09,0);
CREATE TABLE users (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	password_hash TEXT,
	admin BOOLEAN NOT NULL,
	disabled BOOLEAN NOT NULL,
	created_at DOUBLE NOT NULL,
	CONSTRAINT pk_users PRIMARY KEY (id),
	CONSTRAINT uq_users_name UNIQUE (name)
);
INSERT INTO "users" VALUES('user-94daff60b8b5','admin',NULL,1,0,1.7981799256375162601e+09);
INSERT INTO "users" VALUES('user-8f9e0fc94d5b','developer','$argon2id$v=19$m=65536,t=3,p=4$VNJ0JLD+jK4BGV9dopYwvg$PqSs2OWJLFzwjri6H96CGEgbvOSH+3D7pBcZIqGVJrU',0,0,1.79817992611992788316e+09);
CREATE TABLE workspaces (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	description TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	CONSTRAINT pk_workspaces PRIMARY KEY (id),
	CONSTRAINT uq_workspaces_name UNIQUE (name)
);
INSERT INTO "workspaces" VALUES('ws-28c2c56968db','vision','',1.79817992594898200036e+09);
CREATE INDEX ix_audit_workspace_id ON audit (workspace_id);
CREATE INDEX ix_guesses_at ON guesses (at);
CREATE INDEX ix_usage_instance_id ON usage (instance_id);
CREATE INDEX ix_usage_open ON usage (open);
CREATE INDEX ix_usage_workspace_id ON usage (workspace_id);
CREATE INDEX ix_datasets_workspace_id ON datasets (workspace_id);
CREATE INDEX ix_instances_status ON instances (status);
CREATE INDEX ix_instances_workspace_id_created_at ON instances (workspace_id, created_at);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_jobs_workspace_id ON jobs (workspace_id);
CREATE INDEX ix_tokens_user_id ON tokens (user_id);
CREATE INDEX ix_mounts_dataset_id ON mounts (dataset_id);
CREATE INDEX ix_mounts_instance_id ON mounts (instance_id);
CREATE INDEX ix_mounts_job_id ON mounts (job_id);
CREATE INDEX ix_shares_instance_id ON shares (instance_id);
COMMIT;
